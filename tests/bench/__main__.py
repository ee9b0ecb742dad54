"""Measures speed and memory, and prints the figures as JSON Lines. Run: tests/run bench [PART...]

headline a large roll in the simulator, booting ahead and not; it draws docs/speed.svg
scale    the cost of deciding, with up to 500 updates in flight and a real journal
start    from opening a long journal to the first action
plan     preflight's checks of 150,000 pods on nodes that are full
rolls    `status` and a start after 1 roll and after 1,000, on a disk and from S3
client   the real client, on a real API server with 1,000 nodes and 20,000 pods
idle     a daemon's AWS calls on 20 clusters
soak     its memory, with time sped up
readers  a roll's duration with 50 readers of its status
"""

import sys

from bench import client, daemon, journal, simulated

PARTS = {
    "headline": simulated.headline,
    "scale": simulated.scale,
    "start": simulated.start,
    "plan": simulated.preflight,
    "rolls": journal.rolls,
    "client": client.client,
    "idle": daemon.idle,
    "soak": daemon.soak,
    "readers": daemon.readers,
}

if not set(sys.argv[1:]) <= set(PARTS):
    sys.exit(__doc__)
for chosen in sys.argv[1:] or PARTS:
    PARTS[chosen]()
