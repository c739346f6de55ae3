import enum
import math
import pickle

import numpy as np

from backtester.isolation.snapshot import Snapshot
from verify.trials.variants import PackedVariants


def test_packed_variants_come_back_with_their_types_and_order():
    sets = [
        {"n": 1, "on": True, "x": 1.0, "none": None, "big": 10**30},
        {},
        {"x": math.inf, "n": np.int8(3), "lags": [0], "pair": (1, 2), "name": "ema"},
    ]
    packed = pickle.loads(pickle.dumps(PackedVariants(sets)))
    assert repr([packed[at] for at in range(3)]) == repr(sets)


def test_an_enum_among_packed_variants_is_the_one_that_the_copied_code_knows():
    class Side(enum.Enum):
        LONG = 1

    def is_long(side):
        return side is Side.LONG

    code, packed = Snapshot.take((is_long, PackedVariants([{"side": Side.LONG}]))).restore()
    assert code(**packed[0])
