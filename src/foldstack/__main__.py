from foldstack.commands.cli import main

main()
