"""The rules, in folders by topic, beside the helpers that they share. A pattern may have several rules.

A rule reads evidence and returns results; it changes nothing and keeps no state.
"""
