"""What every layer shares: types, checks, threads, losses and dense algebra."""
