// A scene of many agents that dials in to pronk. Each has a cart that must stop on a target.
//
//   node simulator.js 7000 64
const net = require("net");
const readline = require("readline");

const [port = 7000, envs = 64] = process.argv.slice(2).map(Number);
const fresh = () => ({ place: 0, speed: 0, target: 2 * Math.random() - 1, steps: 0 });
const seen = (cart) => [cart.place, cart.speed, cart.target];
let carts = [];

function answer(message) {
  if ("reset" in message) {
    carts = Array.from({ length: envs }, fresh);
    return { observation: carts.map(seen) };
  }
  // Action 0 pushes left, 1 does nothing and 2 pushes right. A step on the target pays 1.
  const reward = carts.map((cart, agent) => {
    cart.speed = 0.8 * cart.speed + 0.05 * (message.action[agent] - 1);
    cart.place += cart.speed;
    cart.steps += 1;
    return 1 - Math.abs(cart.place - cart.target);
  });
  // A scene resets each agent itself, and sends the last observation of the episode beside it.
  const truncated = carts.map((cart) => cart.steps === 20);
  const final_observation = carts.map((cart, agent) => (truncated[agent] ? seen(cart) : null));
  carts = carts.map((cart, agent) => (truncated[agent] ? fresh() : cart));
  return { observation: carts.map(seen), reward, truncated, final_observation };
}

function dial(tries) {
  const link = net.connect({ host: "127.0.0.1", port, noDelay: true });
  const send = (message) => link.write(JSON.stringify(message) + "\n");
  link.on("error", (error) => {
    if (error.code === "ECONNREFUSED" && tries) setTimeout(dial, 100, tries - 1);
    else console.error(error.message);
  });
  link.on("connect", () => {
    const observation_space = { type: "Box", shape: [3] };
    send({ observation_space, action_space: { type: "Discrete", n: 3 }, envs });
    const lines = readline.createInterface({ input: link }).on("error", () => {});
    lines.on("line", (line) => {
      const message = JSON.parse(line);
      if (message.error) console.error(message.error);
      else send(answer(message));
    });
  });
}

dial(600);
