"""Connect Longstride to training code and files that come from outside it.

The `sb3*` modules train with Stable-Baselines3 (SB3) and open the models that it saves. The `own_*`
modules train with a generator function that the user wrote. The `zoo*` modules read the
hyperparameter files of the RL Baselines3 Zoo. The `*script*` modules write the `train.py` that
`tune` leaves in its run folder.
"""
