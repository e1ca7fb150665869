"""Warp kernels that cast a ray per pixel at solids of one kind: a tapered box, cut by an ellipsoid.

That one kind makes boxes, wedges, cylinders, balls and rounded car bodies. In its own axes a solid
spans -1 to 1, and y points down. A solid that has a mesh is those triangles instead.
"""

# Warp has its own types, and `float(0.0)` is how it declares a variable that a loop changes.
# mypy: ignore-errors

import warp as wp

# Unrolled loops would paste the shading in many times, and take several times as long to compile.
wp.set_module_options({"enable_backward": False, "max_unroll": 0})

SKY = -1
NO_SKIN = -1
_NEAR = 0.2  # metres; nothing closer is seen
_NO_HOLES = -3.0  # a threshold below this opens too few texels to be worth a look-up
_COARSEST_LEVEL = 6.99
_MOST_TAPS = 4


@wp.struct
class Solid:
    half: wp.vec3  # metres
    taper: wp.vec3  # how far the top draws in: at the sides, the front, the back
    roundness: wp.vec3  # inverse radii of the ellipsoid: 0 is flat along that axis, 1 fully round
    colour: wp.vec3
    texture: int
    texels: float  # per metre
    contrast: float
    gloss: float  # share of the light that is mirrored
    holes: float  # the solid is open where its texture is below this
    picture: int  # the tile that it mirrors, or SKY for a soft skyline
    bulge: float  # of a glossy panel, which makes its reflections slide as a car's do
    mesh: wp.uint64  # the id of a `wp.Mesh`, or 0
    first_face: int  # of that mesh, in `World.faces`
    skin: int  # its picture in `World.skins`, or NO_SKIN
    skin_texels: float  # across one unit of the solid's own axes


@wp.struct
class World:
    """A scene at one instant, as one camera sees it."""

    solids: wp.array(dtype=Solid)  # the first is the ground
    solid_from_camera: wp.array(dtype=wp.mat44)
    world_from_camera: wp.mat44
    shadows: wp.array2d(dtype=float)  # x, z, cosine and sine of the heading, half width, half length
    atlas: wp.array3d(dtype=float)
    faces: wp.array2d(dtype=wp.mat33)  # each triangle's normals, then its places in the skin; a row for each corner
    skins: wp.array3d(dtype=float)
    sun: wp.vec3  # its direction in the world
    ambient: float  # the share of the light that is not the sun's
    sky: float  # its brightness
    dappling: float  # the ground is in shade where a cloud tile is below this
    cloud: int  # the first of three such tiles
    focal: wp.vec2
    centre: wp.vec2


@wp.func
def _floor(value: float) -> int:
    """`wp.floor` is a library call on a CPU."""
    whole = int(value)
    return whole - wp.where(float(whole) > value, 1, 0)


@wp.func
def _unit(vector: wp.vec3) -> wp.vec3:
    return vector * (1.0 / wp.sqrt(wp.dot(vector, vector)))


@wp.func
def _least(a: float, b: float) -> float:
    """`wp.min` and `wp.max` take care of NaN, which is slow on a CPU."""
    return wp.where(a < b, a, b)


@wp.func
def _most(a: float, b: float) -> float:
    return wp.where(a > b, a, b)


@wp.func
def _share(value: float) -> float:
    return _least(_most(value, 0.0), 1.0)


@wp.func
def _ray(world: World, x: float, y: float) -> wp.vec3:
    return wp.vec3((x - world.centre[0]) / world.focal[0], (y - world.centre[1]) / world.focal[1], 1.0)


@wp.func
def _flatten(point: wp.vec3, normal: wp.vec3) -> wp.vec2:
    """Texture coordinates: the two axes that the surface faces least."""
    facing = wp.abs(normal)
    if facing[1] > _most(facing[0], facing[2]):
        return wp.vec2(point[0], point[2])
    return wp.vec2(wp.where(facing[0] > facing[2], point[2], point[0]), point[1])


@wp.func
def _texel(atlas: wp.array3d(dtype=float), tile: int, place: wp.vec2, level: int) -> float:
    full = atlas.shape[1]
    side = full >> level
    scale, start = float(side) / float(full), 2 * (full - side)
    x, y = place[0] * scale - 0.5, place[1] * scale - 0.5
    column, row = _floor(x), _floor(y)
    left, right = start + (column & (side - 1)), start + ((column + 1) & (side - 1))
    top, bottom = row & (side - 1), (row + 1) & (side - 1)
    above = wp.lerp(atlas[tile, top, left], atlas[tile, top, right], x - float(column))
    below = wp.lerp(atlas[tile, bottom, left], atlas[tile, bottom, right], x - float(column))
    return wp.lerp(above, below, y - float(row))


@wp.func
def _filtered(atlas: wp.array3d(dtype=float), tile: int, place: wp.vec2, footprint: float) -> float:
    if footprint <= 1.0:
        return _texel(atlas, tile, place, 0)
    level = _least(wp.log2(footprint), _COARSEST_LEVEL)
    whole = int(level)
    return wp.lerp(_texel(atlas, tile, place, whole), _texel(atlas, tile, place, whole + 1), level - float(whole))


@wp.struct
class Crossing:
    """The depths between which a ray is inside a solid, and the normal where it enters, in the solid's axes."""

    enter: float
    leave: float
    normal: wp.vec3
    on_skin: wp.vec2


@wp.func
def _cut(crossing: Crossing, origin: wp.vec3, step: wp.vec3, outward: wp.vec3, limit: float) -> Crossing:
    """What is left of `crossing` behind a plane."""
    rate = wp.dot(outward, step) + 1.0e-12
    depth = (limit - wp.dot(outward, origin)) / rate
    enters = rate <= 0.0 and depth > crossing.enter
    return Crossing(
        wp.where(enters, depth, crossing.enter),
        wp.where(rate > 0.0, _least(crossing.leave, depth), crossing.leave),
        wp.where(enters, outward, crossing.normal),
        wp.vec2(),
    )


@wp.func
def _rounded(crossing: Crossing, origin: wp.vec3, step: wp.vec3, radii: wp.vec3) -> Crossing:
    """What is left of `crossing` inside an ellipsoid."""
    start, heading = wp.cw_mul(origin, radii), wp.cw_mul(step, radii)
    rate = wp.dot(heading, heading)
    # Measured from the ray's closest point, since the usual discriminant loses a far, thin pole to rounding.
    middle = -wp.dot(start, heading) / rate
    closest = start + heading * middle
    inside = 1.0 - wp.dot(closest, closest)
    if inside <= 0.0:
        return Crossing(wp.inf, 0.0, crossing.normal, wp.vec2())
    reach = wp.sqrt(inside / rate)
    leave = _least(crossing.leave, middle + reach)
    if middle - reach > crossing.enter:
        return Crossing(middle - reach, leave, wp.cw_mul(closest - heading * reach, radii), wp.vec2())
    return Crossing(crossing.enter, leave, crossing.normal, wp.vec2())


@wp.func
def _meshed(world: World, solid: Solid, crossing: Crossing, origin: wp.vec3, step: wp.vec3) -> Crossing:
    """The first triangle within `crossing`."""
    start = _most(crossing.enter, _NEAR)
    found = wp.mesh_query_ray(solid.mesh, origin + step * start, step, crossing.leave - start)
    if not found.result:
        return Crossing(wp.inf, 0.0, crossing.normal, wp.vec2())
    shares, face = wp.vec3(found.u, found.v, 1.0 - found.u - found.v), solid.first_face + found.face
    normal, place = shares * world.faces[face, 0], shares * world.faces[face, 1]
    normal *= wp.where(wp.dot(normal, step) > 0.0, -1.0, 1.0)
    return Crossing(start + found.t, wp.inf, normal, wp.vec2(place[0], place[1]))


@wp.func
def _hit(world: World, solid: Solid, pose: wp.mat44, ray: wp.vec3) -> Crossing:
    """Where `ray`, which has z = 1, enters a solid: at infinity if it does not."""
    eye, direction = wp.vec3(pose[0, 3], pose[1, 3], pose[2, 3]), wp.transform_vector(pose, ray)
    shrink = wp.cw_div(wp.vec3(1.0), solid.half)
    origin, step = wp.cw_mul(eye, shrink), wp.cw_mul(direction, shrink)
    side, front, back = solid.taper[0] / 2.0, solid.taper[1] / 2.0, solid.taper[2] / 2.0
    crossing = Crossing(-wp.inf, wp.inf, wp.vec3(0.0, -1.0, 0.0), wp.vec2())
    crossing = _cut(crossing, origin, step, wp.vec3(1.0, -side, 0.0), 1.0 - side)
    crossing = _cut(crossing, origin, step, wp.vec3(-1.0, -side, 0.0), 1.0 - side)
    crossing = _cut(crossing, origin, step, wp.vec3(0.0, 1.0, 0.0), 1.0)
    crossing = _cut(crossing, origin, step, wp.vec3(0.0, -1.0, 0.0), 1.0)
    crossing = _cut(crossing, origin, step, wp.vec3(0.0, -front, 1.0), 1.0 - front)
    crossing = _cut(crossing, origin, step, wp.vec3(0.0, -back, -1.0), 1.0 - back)
    if crossing.enter < crossing.leave and wp.dot(solid.roundness, solid.roundness) > 0.0:
        crossing = _rounded(crossing, origin, step, solid.roundness)
    if solid.mesh != wp.uint64(0) and _most(crossing.enter, _NEAR) < crossing.leave:
        crossing = _meshed(world, solid, crossing, origin, step)
    crossing.normal = wp.cw_mul(crossing.normal, shrink)
    if crossing.enter <= _NEAR or crossing.enter >= crossing.leave:
        crossing.enter = wp.inf
    elif solid.holes > _NO_HOLES:
        place = _flatten(eye + direction * crossing.enter, crossing.normal) * solid.texels
        if _texel(world.atlas, solid.texture, place, 2) < solid.holes:
            crossing.enter = wp.inf
    return crossing


@wp.func
def _sky(world: World, ray: wp.vec3) -> wp.vec3:
    direction = _unit(wp.transform_vector(world.world_from_camera, ray))
    place = wp.vec2(110.0 * wp.atan2(direction[0], direction[2]), 350.0 * direction[1])
    white = _share(0.75 + 0.2 * _texel(world.atlas, world.cloud, place, 0) + direction[1])
    return (wp.vec3(0.42, 0.6, 0.9) + wp.vec3(0.53, 0.35, 0.07) * white) * world.sky


@wp.func
def _shadow(shadows: wp.array2d(dtype=float), x: float, z: float) -> float:
    """The share of the light that reaches the ground between the road users."""
    lit = float(1.0)
    for n in range(shadows.shape[0]):
        dx, dz = x - shadows[n, 0], z - shadows[n, 1]
        across = wp.abs(dx * shadows[n, 2] - dz * shadows[n, 3]) - shadows[n, 4]
        ahead = wp.abs(dx * shadows[n, 3] + dz * shadows[n, 2]) - shadows[n, 5]
        lit = _least(lit, 0.55 + 2.0 * _most(across, ahead))
    return _most(lit, 0.2)


@wp.func
def _pattern(world: World, index: int, point: wp.vec3, normal: wp.vec3, sight: wp.vec3, width: float) -> float:
    """The texture's brightness in a pixel that is `width` metres wide. `sight` is the ray's direction."""
    solid = world.solids[index]
    place = _flatten(point, normal) * solid.texels + wp.vec2(37.0 * float(index), 0.0)
    # A pixel's footprint is long on a slanted surface, so take several samples along it.
    narrow, facing = width * solid.texels, wp.dot(normal, sight)
    along, stretch = _flatten(sight - normal * facing, normal), 1.0 / _most(wp.abs(facing), 0.01)
    taps = wp.min(int(stretch + 0.5), _MOST_TAPS)
    spacing, total = narrow * stretch / float(taps), float(0.0)
    for tap in range(taps):
        offset = (float(tap) - float(taps - 1) / 2.0) * spacing
        total += _filtered(world.atlas, solid.texture, place + along * offset, _most(narrow, spacing))
    skewed = wp.vec2(place[0] / 7.3 + place[1] / 31.0, place[1] / 7.3)  # so that stains never repeat with the tile
    stain = _filtered(world.atlas, world.cloud, skewed, narrow * stretch / 7.3)
    return wp.exp(solid.contrast * (total / float(taps) + 0.5 * stain))


@wp.func
def _lighting(world: World, seen: wp.vec3, normal: wp.vec3, footprint: float) -> float:
    """Sun and ambient light at a point. It and its normal are in the camera's axes."""
    sun = _most(wp.dot(wp.transform_vector(world.world_from_camera, normal), world.sun), 0.0)
    place, unshaded = wp.transform_point(world.world_from_camera, seen), 1.0
    if place[1] > -0.16:  # the road and its pavements
        dapple = _filtered(world.atlas, world.cloud + 1, wp.vec2(place[0], place[2]) * 9.0, 9.0 * footprint)
        sun *= _share(4.0 * (dapple - world.dappling))
    if place[1] > -0.02:
        unshaded = _shadow(world.shadows, place[0], place[2])
    return unshaded * wp.lerp(sun, 1.0, world.ambient)


@wp.func
def _mirrored(world: World, solid: Solid, seen: wp.vec3, normal: wp.vec3, facing: float) -> float:
    bounce = _unit(wp.transform_vector(world.world_from_camera, seen - normal * (2.0 * wp.dot(seen, normal))))
    x, y, z = bounce[0], bounce[1], bounce[2]
    if solid.picture == SKY:
        skyline = _filtered(world.atlas, world.cloud + 2, wp.vec2(wp.atan2(x, z), y) * 80.0, 0.15 * seen[2])
        return solid.gloss * _share(0.15 + 0.12 * skyline + _most(skyline - 4.0 * y - 1.0, 0.0))
    place = wp.vec2(220.0 * x, 220.0 * y - 120.0 * z)
    shown = _filtered(world.atlas, solid.picture, place, 0.5 + seen[2] * solid.bulge / 2.0)
    grazing = (1.0 - facing) * (1.0 - facing)
    return (solid.gloss + 0.5 * grazing * grazing) * _least(_most(0.3 + 0.3 * shown - 0.5 * y, 0.0), 1.3)


@wp.func
def _shade(world: World, index: int, ray: wp.vec3, crossing: Crossing) -> wp.vec3:
    solid, pose, seen = world.solids[index], world.solid_from_camera[index], ray * crossing.enter
    point, sight = wp.transform_point(pose, seen), _unit(wp.transform_vector(pose, ray))
    normal, width = _unit(crossing.normal), crossing.enter / world.focal[0]
    facing = wp.abs(wp.dot(normal, sight))
    brightness = _pattern(world, index, point, normal, sight, width)
    if solid.skin != NO_SKIN:
        footprint = width * solid.skin_texels * 3.0 / wp.dot(solid.half, wp.vec3(1.0))
        brightness *= _filtered(world.skins, solid.skin, crossing.on_skin, footprint / wp.sqrt(_most(facing, 0.1)))
    if solid.gloss > 0.0:
        normal = _unit(normal + wp.cw_div(point, solid.half) * solid.bulge)
    turned = wp.transform_vector(wp.transpose(pose), normal)
    colour = solid.colour * (brightness * _lighting(world, seen, turned, width / _most(facing, 0.01)))
    if solid.gloss > 0.0:
        colour += wp.vec3(_mirrored(world, solid, seen, turned, facing))
    return colour


@wp.kernel
def nearest_solids(
    world: World,
    order: wp.array(dtype=int),
    closest: wp.array(dtype=float),
    bounds: wp.array(dtype=wp.vec4i),
    nearest: wp.array2d(dtype=int),
    depth: wp.array2d(dtype=float),
):
    """Which solid each pixel's centre sees, and at what depth. One thread takes a row.

    `order` runs from front to back, so most hidden solids are passed over by their `closest` depth alone.
    """
    row = wp.tid()
    for turn in range(order.shape[0]):
        index = order[turn]
        box = bounds[index]
        if box[1] <= row and row < box[3]:
            solid, pose, front = world.solids[index], world.solid_from_camera[index], closest[index]
            for column in range(box[0], box[2]):
                best = depth[row, column]
                if front <= best:
                    distance = _hit(world, solid, pose, _ray(world, float(column), float(row))).enter
                    if distance < best or (distance == best and index < nearest[row, column]):
                        nearest[row, column] = index
                        depth[row, column] = distance


Neighbours = wp.types.vector(5, int)


@wp.kernel
def paint(world: World, nearest: wp.array2d(dtype=int), image: wp.array3d(dtype=wp.uint8)):
    """The RGB image. Where solids meet, four rays on a turned grid are averaged."""
    row, column = wp.tid()
    own = nearest[row, column]
    around = Neighbours(
        own,
        nearest[wp.max(row - 1, 0), column],
        nearest[wp.min(row + 1, nearest.shape[0] - 1), column],
        nearest[row, wp.max(column - 1, 0)],
        nearest[row, wp.min(column + 1, nearest.shape[1] - 1)],
    )
    edge = wp.min(around) != wp.max(around)
    rays, offset, total = wp.where(edge, 4, 1), wp.where(edge, wp.vec2(0.125, 0.375), wp.vec2()), wp.vec3()
    for _ray_number in range(rays):
        ray = _ray(world, float(column) + offset[0], float(row) + offset[1])
        offset = wp.vec2(offset[1], -offset[0])
        best, first = int(SKY), Crossing(wp.inf, wp.inf, wp.vec3(), wp.vec2())
        for n in range(wp.where(edge, 5, 1)):
            index = around[n]
            if index != SKY and (n == 0 or index != own):
                crossing = _hit(world, world.solids[index], world.solid_from_camera[index], ray)
                if crossing.enter < first.enter:
                    best = index
                    first = crossing
        if best == SKY:
            total += _sky(world, ray)
        else:
            total += _shade(world, best, ray, first)
    for channel in range(3):
        image[row, column, channel] = wp.uint8(_least(total[channel] * 255.0 / float(rays) + 0.5, 255.0))
