// ActiveMQ's own Java client. The files share one process, so that they share one JVM.
import "./scenarios.mjs";
import "./access.mjs";
import "./failover.mjs";
