"""One training step, from top to bottom."""

from collections.abc import Sequence
from dataclasses import replace

from tgs.training.losses import LossTerm, Step, backward_terms
from tgs.training.sampler import TrainingImage
from tgs.training.state import TrainState


def train_step(
    state: TrainState, number: int, images: Sequence[TrainingImage], terms: Sequence[LossTerm] = ()
) -> None:
    """Step `number`, counted from 0. `terms` are added to the fused L1 and SSIM loss.

    By default it allocates nothing and never waits for the device. If an image then overflows the
    pipeline's buffers, the kernels change nothing until the trainer makes room and repeats it.
    """
    state.follow_schedule(number)
    pipeline, recipe, refiner = state.pipeline, state.recipe, state.camera_refiner
    # What torch does cannot be called off by the device, so then each image is made sure of.
    is_all_in_kernels = (
        recipe.optimizer == "fused"
        and not terms
        and not pipeline.device_groups[-1].is_sliced_in_torch
    )
    for image in images:
        # Choose the view.
        view = state.view(image.camera, image.frame, number)
        factor = image.camera.width // view.camera.width
        if state.alpha == "matte" and recipe.loss.random_background:
            view = replace(view, background=image.random_color)
        if refiner:
            refiner.camera_index = image.camera_index

        # Forward: cull by time, slice, project, sort and composite.
        layer = state.static_layers[image.camera_index] if state.static_layers else None
        draw = layer.draw if layer else pipeline.draw
        canvas = draw(view) if is_all_in_kernels else pipeline.render(view, draw)

        # The loss, and its gradient by the image. This also trains the colour correction.
        state.image_loss(canvas, image.pixels, image.camera_index, factor, drawn_only=bool(layer))
        direct = (
            backward_terms(terms, Step(state, canvas, view.camera, image, number)) if terms else {}
        )

        # Backward: to the splats, to the camera, and to the Gaussians, where fused Adam steps.
        if layer:
            layer.backward(canvas)
        pipeline.composite_backward(canvas)
        if refiner and not layer:
            refiner.step()
        for index, optimizer in enumerate(state.optimizers):
            optimizer.backward(*direct.get(index, ()))

    # Adam on what the backward kernel did not step: networks, and all under `--optimizer torch`.
    for optimizer in state.optimizers:
        optimizer.step(number)
