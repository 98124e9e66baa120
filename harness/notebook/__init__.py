"""What an interactive session needs: progress, interruption, and single simulations."""
