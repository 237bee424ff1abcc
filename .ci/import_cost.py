"""Print what `import ampcore` costs once NumPy is loaded, over fresh interpreters."""

import statistics
import subprocess
import sys

PROBE = """
import time, numpy
start = time.perf_counter()
import ampcore
print(1000 * (time.perf_counter() - start))
"""

times = [float(subprocess.check_output([sys.executable, "-P", "-c", PROBE])) for _ in range(11)]
print(f"import ampcore: median {statistics.median(times):.2f} ms, least {min(times):.2f} ms")
