from debolt.cli import main

main()
