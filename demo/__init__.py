"""What only the Space needs: its start-up, the GPU call and the deploy command."""
