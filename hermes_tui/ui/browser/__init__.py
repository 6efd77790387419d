"""The main screen. `screen.py` joins the panes, and a controller for each subject carries out the other keys."""
