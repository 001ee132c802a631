from irjit.cli import main

main()
