"""dlaunch."""
