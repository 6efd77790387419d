from hermes_tui.cli.main import run

if __name__ == "__main__":
    run()
