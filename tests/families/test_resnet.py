import numpy as np
import pytest
from PIL import Image

import accel
from accel import layers as L
from accel.data import Codec, Dataset, Rows
from accel.families.convolutional.resnet import ResNet
from accel.families.problem import Problem
from accel.training.recipe import Recipe
from accel.training.trainer import Trainer
from support import normal, same

pytestmark = pytest.mark.usefixtures("on_numpy")
X = np.random.default_rng(0).integers(0, 256, (40, 3, 12, 12), np.uint8)
X[:, 1] = X[:, 0] // 2 + X[:, 1] // 4
Y = np.arange(40) % 2


def fitted(**options):
    return accel.fit(X, Y, **{"model": "resnet", "hidden": [4, 6], "epochs": 1} | options)


def kinds(model):
    return {node.layer.kind for node in model.net.nodes.values()}


def test_the_first_layer_whitens_the_patches_and_stays_so():
    model = fitted(epochs=2).model
    weights, bias = (model.parameter(f"whitening.{name}")[0] for name in ("weights", "bias"))
    windows = np.lib.stride_tricks.sliding_window_view(X / 255, (3, 2, 2), (1, 2, 3))
    maps = windows.reshape(-1, 12) @ weights.reshape(12, 24) + bias
    same(maps[:, 12:], -maps[:, :12])
    assert abs(maps.mean(0)).max() < 1e-4 and abs(np.cov(maps[:, :12].T) - np.eye(12)).max() < 0.15


def test_constant_images_train():
    model = accel.fit(0 * X, Y, model="resnet", hidden=[4], epochs=1).model
    same(model.predict_proba(0 * X[:2]), np.full((2, 2), 0.5), 0.1)


@pytest.mark.parametrize("model", ["cnn", "resnet"])
@pytest.mark.parametrize("sides", [(1, 1), (3, 3), (2, 12)])
def test_images_too_small_to_pool_are_learnt(model, sides):
    x = X[:, :, : sides[0], : sides[1]] // 4 + np.uint8(150 * Y)[:, None, None, None]
    run = accel.fit(x, Y, model=model, layout="rows,channels,height,width", hidden=[4], epochs=15)
    assert run.scores.train["accuracy"] > 0.9


def test_with_flip_an_image_and_its_mirror_image_get_one_prediction(tmp_path):
    run = fitted(flip=True, validation=0.25)
    run.model.save(tmp_path / "m")
    model, mirrored = accel.load(tmp_path / "m"), X[..., ::-1]
    same(model.predict_proba(mirrored), run.model.predict_proba(X))
    same(model.compile()(mirrored[:1]), model.predict(X[:1]))
    same(model.gradient(mirrored[:2])[..., ::-1], model.gradient(X[:2]), 1e-4)
    same(run.history.validation_losses[-1][0], run.scores.validation["loss"], 1e-4)
    plain = fitted().model
    assert abs(plain.predict_proba(mirrored) - plain.predict_proba(X)).max() > 1e-4


@pytest.mark.parametrize("most_bytes", [None, 3000])
def test_each_image_is_mirrored_in_every_other_epoch(any_shape, most_bytes):
    net = accel.Net((1, 1, 2), [L.RandomFlip(alternating=True), L.Dense(1)])
    x = np.stack([np.arange(1, 201), np.zeros(200)], 1).astype(np.float32).reshape(200, 1, 1, 2)
    recipe = Recipe(batch=50, epochs=3)
    trainer = Trainer(accel.Model(net), Rows(x, normal(200, 1)), recipe, any_shape, most_bytes)
    mirrored = []
    for _ in range(12):
        trainer.run(1)
        mirrored += trainer.plan.values["random_flip1"].read()[0, 0, 1].tolist()
    first, second, third = ({*epoch} - {0} for epoch in np.reshape(mirrored, (3, 200)))
    assert first == third == set(range(1, 201)) - second and 70 < len(first) < 130


def test_only_a_long_run_varies_its_images_and_the_user_may_choose():
    varying = {"random_shift", "cutout"}
    assert not varying & kinds(fitted().model) and varying < kinds(fitted(epochs=16).model)
    assert not varying & kinds(fitted(epochs=16, shift=0, cutout=0).model)


@pytest.mark.parametrize(
    ("rows", "options", "width"),
    [
        (500, {}, 128),
        (9000, {}, 256),
        (9000, {"epochs": 9}, 128),
        (9000, {"hidden": [7]}, 7),
        (50_000, {}, 128),
    ],
)
def test_spare_work_goes_into_width(rows, options, width):
    pixels = np.broadcast_to(np.resize(X, (3, 32, 32)), (rows, 3, 32, 32))
    codec = Codec.fit(Dataset.from_arrays(pixels[:40], Y))
    problem = Problem(codec, Dataset.from_arrays(pixels, np.resize(Y, rows)))
    body = ResNet(**options).for_problem(problem).body(codec)
    assert accel.Net(codec.input_shape, body).outputs == width


def test_a_cutout_is_one_square_in_all_the_channels(any_shape):
    model = accel.Model(accel.Net((2, 9, 9), [L.Cutout(3), L.Dense(1)]))
    rows = Rows(np.ones((64, 2, 9, 9), np.float32), normal(64, 1))
    trainer = Trainer(model, rows, Recipe(batch=0), any_shape)
    trainer.run(1)
    cut = trainer.plan.values["cutout1"].read()[0, 0].T.reshape(64, 2, 9, 9) == 0
    assert np.array_equal(cut[:, 0], cut[:, 1]) and len(np.unique(cut, axis=0)) > 30
    assert set(cut[:, 0].sum((1, 2))) == {4, 6, 9}


def test_fine_tuning_keeps_the_recipe_and_the_whitening_for_new_classes():
    start = fitted(flip=True).model
    tuned = accel.fit(X[::-1] // 2, np.arange(40) % 3, init=start, epochs=1).model
    assert tuned.about["recipe"]["unit_norm"] and "mirror_average" in kinds(tuned)
    assert tuned.about["recipe"]["lr"] < start.about["recipe"]["lr"]
    assert np.array_equal(*(model.parameter("whitening.weights") for model in (start, tuned)))


def test_a_run_resumes_under_another_time_limit(tmp_path):
    def run(time, resume):
        hooks = accel.Hooks(accel.Checkpointing(tmp_path / "run", resume=resume))
        return fitted(epochs=16, time=time, hooks=hooks)

    assert run(1e-6, False).history.epochs < 16 == run(1e6, True).history.epochs


@pytest.fixture
def photos(tmp_path):
    for row, (image, label) in enumerate(zip(X, Y, strict=True)):
        (folder := tmp_path / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{row}.png")
    return tmp_path / "photos"


@pytest.mark.parametrize(
    ("options", "is_resnet"),
    [
        ({}, True),
        ({"flip": True, "batch": 8, "members": 2}, True),
        ({"hidden": [5]}, False),
        ({"sweep": {"hidden": [[3], [4]]}}, False),
        ({"preset": "nunn"}, False),
        ({"optimizer": "rprop"}, False),
    ],
)
def test_picture_files_get_resnet_unless_another_net_is_described(photos, options, is_resnet):
    run = accel.fit(photos, epochs=1, **options)
    assert ("whitening" in run.model.net.nodes) == is_resnet and "better_model" not in run.summary


def test_arrays_keep_the_mlp_and_are_told_of_the_better_model(accel_command):
    np.savez("images.npz", x=X, y=Y)
    assert "--model resnet" in accel_command("train", "images.npz", "--epochs", 1, "--out", "m").out
    assert kinds(accel.load("m")) == {"dense"}
    named = accel_command("train", "images.npz", "--model", "mlp", "--epochs", 1, "--out", "m")
    assert "resnet" not in named.out
