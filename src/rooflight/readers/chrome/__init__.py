"""The Chrome trace-event JSON that torch.profiler writes: streaming, repair and columns."""

import re

# Here, where `helper` finds it without loading the decoder.
ARRAY_START = re.compile(rb'"traceEvents"\s*:\s*\[|\A\s*\[')
