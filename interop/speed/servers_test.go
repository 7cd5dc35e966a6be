//go:build linux

package speed

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/interop/kafka"
)

// The names of the systems that take turns.
const (
	thisBuild  = "kauri"
	otherBuild = "other"
	realKafka  = "Kafka"
)

// A system is kauri or Kafka, on one node or several. It syncs, unless a topic says otherwise.
type system struct {
	name     string
	binary   string        // of kauri
	nodes    []*node       // the first has the id 1
	firstAck time.Duration // from the start of the processes, on new directories
	loadedAt time.Time     // when it last took records
	// disposable means that the system ends with the work, so its topics need no deleting.
	disposable bool
}

type node struct {
	address, peer, dir string
	metrics            string // where it serves profiles, if it does
	command            []string
	process            *exec.Cmd
}

var must = kafka.Check

func run(t *testing.T, name string, args ...string) string {
	output, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, output)
	}
	return string(output)
}

func newSystem(t *testing.T, name string, nodes int) (s *system, voters string) {
	s = &system{name: name}
	for id := 1; id <= nodes; id++ {
		n := &node{address: peertest.FreeAddress(t), peer: peertest.FreeAddress(t), dir: t.TempDir()}
		s.nodes, voters = append(s.nodes, n), fmt.Sprintf("%s,%d@%s", voters, id, n.peer)
	}
	return s, voters[1:]
}

func buildKauri(t *testing.T) (binary string) {
	binary = filepath.Join(t.TempDir(), "kauri")
	run(t, "go", "build", "-C", "../..", "-o", binary, "./cmd/kauri")
	return binary
}

// startKauri puts wrapper before each command.
func startKauri(t *testing.T, name, binary string, nodes int, wrapper ...string) *system {
	s, voters := newSystem(t, name, nodes)
	s.configureKauri(t, binary, voters, wrapper...)
	return s.launch(t)
}

func (s *system) configureKauri(t *testing.T, binary, voters string, wrapper ...string) {
	s.binary = binary
	for i, n := range s.nodes {
		n.command = slices.Concat(wrapper, []string{binary, "serve", "--data-dir", n.dir, "--listen", n.address, "--set", "group.initial.rebalance.delay.ms=0"})
		if *profiles != "" {
			n.metrics = peertest.FreeAddress(t)
			n.command = append(n.command, "--pprof", "--metrics", n.metrics)
		}
		if len(s.nodes) > 1 {
			n.command = append(n.command, "--node-id", fmt.Sprint(i+1), "--controllers", voters)
		}
	}
}

// startAnother starts new nodes of the same build of kauri, for one work alone.
func (s *system) startAnother(t *testing.T, nodes int, wrapper ...string) *system {
	another := startKauri(t, s.name, s.binary, nodes, wrapper...)
	another.disposable = true
	return another
}

// fewDescriptors is a wrapper for a node's command.
var fewDescriptors = []string{"sh", "-c", `ulimit -n 4096 && exec "$@"`, "sh"}

// kafkaVersion is that of the jars in use.
func kafkaVersion(t *testing.T) string {
	found, err := filepath.Glob(filepath.Join(os.Getenv("KAFKA_LIBS"), "kafka-clients-*.jar"))
	if err != nil || len(found) != 1 {
		t.Fatal("KAFKA_LIBS does not hold one release of Kafka; unset it and use interop/run")
	}
	return strings.TrimSuffix(strings.TrimPrefix(filepath.Base(found[0]), "kafka-clients-"), ".jar")
}

func jars() string { return kafka.UsualRelease().Jars() }

// startKafka starts nodes that sync every write, and that free the space of deleted topics at once.
func startKafka(t *testing.T, nodes int) *system {
	s, voters := newSystem(t, realKafka, nodes)
	s.configureKafka(t, voters, kafkaSyncs, "log.segment.delete.delay.ms=0", "log.initial.task.delay.ms=0")
	return s.launch(t)
}

const kafkaSyncs = "log.flush.interval.messages=1"

// configureKafka formats the directories. It uses the heap and collector of Kafka's own start script.
func (s *system) configureKafka(t *testing.T, voters string, settings ...string) {
	nodes := len(s.nodes)
	for i, n := range s.nodes {
		config := filepath.Join(t.TempDir(), "server.properties")
		must(t, os.WriteFile(config, fmt.Appendf(nil, `process.roles=broker,controller
node.id=%[1]d
listeners=PLAINTEXT://%[2]s,CONTROLLER://%[3]s
advertised.listeners=PLAINTEXT://%[2]s
controller.quorum.voters=%[4]s
controller.listener.names=CONTROLLER
log.dirs=%[5]s
group.initial.rebalance.delay.ms=0
offsets.topic.replication.factor=%[6]d
transaction.state.log.replication.factor=%[6]d
transaction.state.log.min.isr=%[7]d
min.insync.replicas=%[7]d
default.replication.factor=%[6]d
%[8]s
`, i+1, n.address, n.peer, voters, n.dir, nodes, min(nodes, 2), strings.Join(settings, "\n")), 0o600))
		kafka.UsualRelease().Format(t, config)
		n.command = asKafkasScripts(kafka.UsualRelease(), "1g", "1g", "kafka.Kafka", config)
	}
}

// asKafkasScripts returns the command that runs a class with the collector of Kafka's start scripts.
func asKafkasScripts(release kafka.Release, leastHeap, mostHeap, class string, args ...string) []string {
	return append([]string{
		"java", "-Xms" + leastHeap, "-Xmx" + mostHeap, "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20",
		"-XX:InitiatingHeapOccupancyPercent=35", "-XX:MaxInlineLevel=15", "-cp", release.Jars(), class,
	}, args...)
}

func (s *system) launch(t *testing.T) *system {
	syscall.Sync()
	began := time.Now()
	for _, n := range s.nodes {
		n.start(t)
		t.Cleanup(func() { n.stop(syscall.SIGKILL) })
	}
	for _, n := range s.nodes {
		n.awaitListener(t)
	}
	producer := s.client(t, kgo.AllowAutoTopicCreation(), kgo.ProducerLinger(0))
	defer producer.Close()
	must(t, producer.ProduceSync(bounded(t), &kgo.Record{Topic: "first"}).FirstErr())
	s.firstAck = time.Since(began)
	return s
}

func (n *node) start(t *testing.T) {
	n.process = exec.CommandContext(context.Background(), n.command[0], n.command[1:]...)
	n.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if *logs {
		n.process.Stdout, n.process.Stderr = os.Stderr, os.Stderr
	}
	must(t, n.process.Start())
}

func (n *node) awaitListener(t *testing.T) {
	for ctx := bounded(t); ; time.Sleep(time.Millisecond) {
		must(t, ctx.Err())
		if conn, err := net.Dial("tcp", n.address); err == nil {
			must(t, conn.Close())
			return
		}
	}
}

func (n *node) stop(signal syscall.Signal) {
	_, _ = n.process.Process.Signal(signal), n.process.Wait() // it may have ended, and ends by the signal
}

// client retries quickly, so that its own pauses are not what is measured.
func (s *system) client(t *testing.T, opts ...kgo.Opt) *kgo.Client {
	var seeds []string
	for _, n := range s.nodes {
		seeds = append(seeds, n.address)
	}
	c, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.MetadataMinAge(10 * time.Millisecond), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }), kgo.UnknownTopicRetries(-1), kgo.DisableClientMetrics(),
		kgo.AlwaysRetryEOF(), // a node may end while it is greeted
	}, opts...)...)
	must(t, err)
	return c
}

// dropCache makes the kernel forget the records, though a hypervisor may still have them.
func (s *system) dropCache(t *testing.T) {
	syscall.Sync()
	for _, n := range s.nodes {
		must(t, filepath.WalkDir(n.dir, func(path string, _ fs.DirEntry, _ error) error {
			file, err := os.Open(path)
			if err != nil { // deleted meanwhile
				return nil
			}
			defer file.Close()
			return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
		}))
	}
}
