"""Give Stable-Baselines3 a feature extractor for images that are small or hold floats.

Its own Nature CNN takes only images of bytes that are at least 36 pixels a side.
"""

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from longstride.agents.networks import convolutions
from longstride.agents.settings import FITS_FROM, network_for
from longstride.agents.trainer import RunConfig
from longstride.envs.observations import holds_bytes, parts_of, picture_shape
from longstride.integrations.sb3_settings import SB3Settings

_FEATURES = 256  # the features for each image, as in Stable-Baselines3's CombinedExtractor


def extractor_arguments(config: RunConfig[SB3Settings]) -> dict[str, type]:
    """Return the `policy_kwargs` that select `ImageExtractor`, or {} if it isn't needed.

    It is needed for images that SB3's Nature CNN can't take, unless the user chose an extractor.
    """
    env, policy = config.env, config.settings.policy
    if env.spaces is None:
        return {}
    observation_steps = env.preprocessing.observations
    parts = [
        each
        for each in parts_of(env.spaces.observations)
        if each.name not in observation_steps.codes
    ]
    other_spaces = [each.space for each in parts if not _fits_nature(each.space)]
    # In a Dict, SB3 gives every image of bytes to its Nature CNN, however small the image is.
    is_dict = isinstance(env.spaces.observations, spaces.Dict)
    would_fail = is_dict and any(map(is_image_space, other_spaces))
    has_other_images = observation_steps.images and any(map(picture_shape, other_spaces))
    if policy == "auto":
        is_needed = would_fail or has_other_images
    else:
        is_needed = would_fail and policy in ("MultiInputPolicy", "MultiInputLstmPolicy")
    user_chose_extractor = "features_extractor_class" in config.settings.policy_kwargs
    return (
        {"features_extractor_class": ImageExtractor}
        if is_needed and not user_chose_extractor
        else {}
    )


def _fits_nature(space: spaces.Space) -> bool:
    """Tell whether a space is an image of bytes that is large enough for the Nature CNN."""
    shape = picture_shape(space)
    return shape is not None and holds_bytes(space) and min(shape[1:]) >= FITS_FROM["nature"]


class ImageExtractor(BaseFeaturesExtractor):
    """An SB3 feature extractor that runs a CNN on each image, and flattens every other part.

    Images must have their channels first. The features of all parts are concatenated.
    """

    def __init__(self, observation_space: spaces.Space) -> None:
        parts = list(parts_of(observation_space))
        sizes = [
            _FEATURES if picture_shape(part.space) else get_flattened_obs_dim(part.space)
            for part in parts
        ]
        super().__init__(observation_space, sum(sizes))
        self._parts = parts
        self.trunks = nn.ModuleList(_trunk(part.space) for part in parts)

    def forward(self, observations: Tensor | dict[str, Tensor]) -> Tensor:
        pairs = zip(self._parts, self.trunks, strict=True)
        return torch.cat([trunk(part.of(observations)) for part, trunk in pairs], dim=1)


def _trunk(space: spaces.Space) -> nn.Module:
    """Build the network for one part of an observation: a CNN for an image, or else a Flatten."""
    if (shape := picture_shape(space)) is None:
        return nn.Flatten()
    layers = convolutions(network_for(min(shape[1:])), shape[0])
    with torch.no_grad():
        size = layers(torch.zeros(1, *shape)).shape[1]
    return nn.Sequential(layers, nn.Linear(size, _FEATURES), nn.ReLU())
