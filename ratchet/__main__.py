from ratchet.cli import main

main(prog_name="ratchet")
