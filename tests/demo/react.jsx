// The page of react.test.mjs, which a server renders first.
import { useStatus, useSubscription, useWatch } from "mantou/react";
import { Component, StrictMode } from "react";

class Boundary extends Component {
  state = {};
  static getDerivedStateFromError = (error) => ({ error });
  render() {
    return this.state.error ? <p id="error">{this.state.error.code}</p> : this.props.children;
  }
}

function Table({ source, topic, queue, onMessage }) {
  const entries = useWatch(source, topic);
  useSubscription(source, queue, onMessage, { prefetch: 10 });
  globalThis.renders?.push(`${topic} ${entries.map(({ destination }) => destination)}`);
  return (
    <>
      <p id="link">{useStatus(source)?.link ?? "unknown"}</p>
      <ol>{entries.map((entry) => <li key={entry.key}>{entry.text()}</li>)}</ol>
    </>
  );
}

export const app = (props, more) => (
  <StrictMode>
    <Boundary>
      <Table topic="/topic/a" queue="/queue/q" {...props} />
      {more}
    </Boundary>
  </StrictMode>
);
