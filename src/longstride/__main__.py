from longstride.cli.main import main

main()
