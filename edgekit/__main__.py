from edgekit._cli.shell import main

main()
