"""Makes OpenStack's servers collect garbage less often, to save CPU. No agent loads this."""

import gc

gc.set_threshold(100_000, 50, 100)
