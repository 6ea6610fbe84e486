from flowhelm.cli.ryu.manager import main

main()
