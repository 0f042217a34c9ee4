from innkeep.cli import main

main()
