import { iconButton } from "./controls.js";

const KEY = "node-engine.theme";
const system = matchMedia("(prefers-color-scheme: dark)");

/** The pages follow the system's theme until this is pressed, and again once it is pressed back. */
export function themeButton() {
  const apply = () => (document.documentElement.style.colorScheme = localStorage.getItem(KEY) ?? "");
  apply();
  return iconButton("theme", "Switch between light and dark", () => {
    const [usual, other] = system.matches ? ["dark", "light"] : ["light", "dark"];
    if ((localStorage.getItem(KEY) ?? usual) === usual) localStorage.setItem(KEY, other);
    else localStorage.removeItem(KEY);
    apply();
  });
}
