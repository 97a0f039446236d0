// ActiveMQ's own Java client. The files share one process, so that they share one JVM.
import "./scenarios.mjs";
import "./crossing.mjs";
import "./access.mjs";
import "./failover.mjs";
import "./example.mjs";
