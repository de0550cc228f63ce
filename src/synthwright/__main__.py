from synthwright.cli.main import main

main()
