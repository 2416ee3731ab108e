from kchurn.cli import main

main()
