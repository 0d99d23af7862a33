// Keeps the keyboard's focus, and its keys, in the explorer.

import { useEffect } from "preact/hooks";

/** When the element with the focus is removed, give the focus to the nearest part around it that is left. */
export function useKeptFocus(root) {
  useEffect(() => {
    let path = [];
    const note = (event) => {
      path = event.composedPath();
    };
    const observer = new MutationObserver(() => {
      if (!path.length || path[0].isConnected || document.activeElement !== document.body) return;
      path.find((part) => part.isConnected && part.matches("[tabindex]")).focus({ preventScroll: true });
    });
    root.current.addEventListener("focusin", note);
    observer.observe(root.current, { childList: true, subtree: true });
    return () => observer.disconnect();
  }, [root]);
}

/** A notebook takes plain keys for commands, such as "x" to cut the cell. It gets only those like Ctrl+S. */
export function keepPlainKey(event) {
  const isCommand = event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && event.key === "Enter");
  if (!isCommand) event.stopPropagation();
}
