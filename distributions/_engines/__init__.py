"""The back ends. Each runs the algorithms of any ``Structure`` on a batch of ``Scores``."""
