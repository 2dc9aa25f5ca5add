from sawtooth.cli import main

main()
