"""Draw a model of the digits: python docs/draw_digits.py MODEL.npz PICTURE.png"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import jaxvq
from jaxvq import plot

model, picture = sys.argv[1:]
vq, digits = jaxvq.load(model), load_digits().data[:10]
events = vq.sample_events(digits, random_state=0)
story = np.vstack([digits, *vq.codebook_[events.T], vq.inverse_transform(events)])

figure, (curves, codes, firing) = plt.subplots(
    1, 3, figsize=(12, 3.2), width_ratios=[1, 1.3, 1.3], layout="constrained"
)
plot.training_curves(vq.history_, ax=curves).set(title="Training", ylim=(0, 1.1 * vq.kmeans_loss_))
curves.axhline(vq.kmeans_loss_, color="grey", linestyle=":", label="k-means")
curves.legend(frameon=False, ncols=2, loc="lower center")
plot.codebook_images(vq.codebook_, (8, 8), columns=8, limits=(0, 16), label=None, ax=codes)
codes.set_title(f"The {len(vq.codebook_)} codes")
plot.codebook_images(story, (8, 8), columns=10, limits=(0, 16), label=None, ax=firing)
firing.set_title(f"A digit, the {vq.n_events} codes it fires, their mean")
for below in (1, 1 + vq.n_events):
    firing.axhline(9 * below - 1, color="tab:blue", linewidth=1)
figure.savefig(picture, dpi=100)
print(f"Drew {picture}")
