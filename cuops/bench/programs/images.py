"""Tasks of scikit-image and colour-science."""

from cuops.bench.programs.program import Call, Inputs, WholeProgram, call, tasks_of

PROGRAMS: list[WholeProgram] = []
skimage, colour = tasks_of("scikit-image", PROGRAMS), tasks_of("colour-science", PROGRAMS)


@skimage(test=60, cpu=512)
def tv_denoising(make: Inputs, n: int) -> Call:
    return call("skimage.restoration:denoise_tv_chambolle", make.image(n), weight=0.1, max_num_iter=10)


@skimage(test=60, cpu=192)
def chan_vese(make: Inputs, n: int) -> Call:
    return call("skimage.segmentation:chan_vese", make.image(n), max_num_iter=20, extended_output=True)


@skimage(test=60, cpu=128)
def optical_flow(make: Inputs, n: int) -> Call:
    return call("skimage.registration:optical_flow_tvl1", make.image(n), make.image(n, shift=2), num_warp=2)


@skimage(test=60, cpu=512, is_formula=True)
def rgb_to_lab(make: Inputs, n: int) -> Call:
    return call("skimage.color:rgb2lab", make.uniform(n, n, 3))


@colour(test=60, cpu=300, is_formula=True)
def appearance(make: Inputs, n: int) -> Call:
    return call("colour:XYZ_to_CIECAM02", make.uniform(n, n, 3, low=20, high=60), [95.05, 100, 108.88], 318.31, 20)


@colour(test=60, cpu=300, is_formula=True)
def delta_e(make: Inputs, n: int) -> Call:
    return call("colour:delta_E", make.uniform(n, n, 3, high=80), make.uniform(n, n, 3, high=80), method="CIE 2000")


@colour(test=60, cpu=256)
def lookup_table(make: Inputs, n: int) -> Call:
    table = make.uniform(33, 33, 33, 3)
    return call("colour.algebra:table_interpolation_tetrahedral", make.uniform(n, n, 3), table)


@colour(test=60, cpu=512, is_formula=True)
def rgb_to_hsl(make: Inputs, n: int) -> Call:
    return call("colour:RGB_to_HSL", make.uniform(n, n, 3))
