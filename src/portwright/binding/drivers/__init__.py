"""The built-in mechanism drivers. They use nothing that a third party's could not."""
