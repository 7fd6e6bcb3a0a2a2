from actionproof.cli import main

main()
