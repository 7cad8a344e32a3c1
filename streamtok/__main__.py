from streamtok.cli import main

main()
