"""Makes the saves of a model slow, failing or fatal, unless the script itself has called for them."""

import os
import sys
import time


def hinder(model, how):
    def before_state(*_):
        frame = sys._getframe()
        while frame and "/probe/saving/" not in frame.f_code.co_filename:
            frame = frame.f_back
        while frame and frame.f_code.co_name != "report":
            frame = frame.f_back
        if frame and how == "failing":
            raise OSError(5, "Input/output error")
        if frame:
            os.kill(os.getpid(), 9) if how == "fatal" else time.sleep(1)

    if how:
        model.register_state_dict_pre_hook(before_state)
    return model
