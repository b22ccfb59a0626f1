from tidefeed.cli import main

main()
