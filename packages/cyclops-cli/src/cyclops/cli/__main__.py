from cyclops.cli._app import main

main()
