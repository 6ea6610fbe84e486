from flowhelm.cli.main import main

main()
