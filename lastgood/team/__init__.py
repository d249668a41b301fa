"""What a team's deployment needs: accounts, checks of the installation, and pruning."""
