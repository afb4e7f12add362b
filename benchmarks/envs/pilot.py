"""A scripted pilot for LunarLander, with the gains of the heuristic in Gymnasium's own lander."""

IDLE, LEFT_ENGINE, MAIN_ENGINE, RIGHT_ENGINE = range(4)


def land(observation):
    x, y, x_speed, y_speed, angle, spin, left_leg, right_leg = observation.tolist()
    if left_leg or right_leg:
        return MAIN_ENGINE if y_speed < -0.1 else IDLE
    lean = max(-0.4, min(0.4, 0.5 * x + x_speed))
    turn = 0.5 * (lean - angle) - spin
    lift = 0.5 * (0.55 * abs(x) - y - y_speed)
    if lift > max(abs(turn), 0.05):
        return MAIN_ENGINE
    if abs(turn) > 0.05:
        return LEFT_ENGINE if turn > 0 else RIGHT_ENGINE
    return IDLE
