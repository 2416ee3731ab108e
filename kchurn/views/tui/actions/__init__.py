"""What each key does: it changes the session, and the page is drawn from that. `ChurnApp` joins these parts."""
