//go:build linux

package speed

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A server is a broker that syncs, unless a topic says otherwise.
type server struct {
	name, address string
	process       *exec.Cmd
	firstAck      time.Duration // from the start of the process, on a new directory
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func run(t *testing.T, name string, args ...string) {
	if output, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, output)
	}
}

func startKauri(t *testing.T) *server {
	binary, address := filepath.Join(t.TempDir(), "kauri"), freeAddress(t)
	run(t, "go", "build", "-C", "../..", "-o", binary, "./cmd/kauri")
	return launch(t, "kauri", address, binary, "serve", "--data-dir", t.TempDir(), "--listen", address, "--set", "group.initial.rebalance.delay.ms=0")
}

// startKafka uses the heap and collector of Kafka's own start script.
func startKafka(t *testing.T) *server {
	address, controller, config := freeAddress(t), freeAddress(t), filepath.Join(t.TempDir(), "server.properties")
	must(t, os.WriteFile(config, fmt.Appendf(nil, `process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s
advertised.listeners=PLAINTEXT://%[1]s
controller.quorum.voters=1@%[2]s
controller.listener.names=CONTROLLER
log.dirs=%[3]s
log.flush.interval.messages=1
log.segment.delete.delay.ms=0
group.initial.rebalance.delay.ms=0
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
`, address, controller, t.TempDir()), 0o600))
	jars := filepath.Join(os.Getenv("KAFKA_LIBS"), "*")
	run(t, "java", "-cp", jars, "kafka.tools.StorageTool", "format", "--cluster-id", "a2F1cmktaW50ZXJvcC0wMQ", "--config", config)
	return launch(t, "Kafka", address, "java", "-Xms1g", "-Xmx1g", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20",
		"-XX:InitiatingHeapOccupancyPercent=35", "-XX:MaxInlineLevel=15", "-cp", jars, "kafka.Kafka", config)
}

func launch(t *testing.T, name, address, program string, args ...string) *server {
	s := &server{name: name, address: address, process: exec.CommandContext(t.Context(), program, args...)}
	s.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	syscall.Sync()
	began := time.Now()
	must(t, s.process.Start())
	t.Cleanup(func() { _ = s.process.Wait() })
	for ctx := bounded(t); ; time.Sleep(time.Millisecond) {
		must(t, ctx.Err())
		if conn, err := net.Dial("tcp", address); err == nil {
			must(t, conn.Close())
			break
		}
	}
	producer := s.client(t, kgo.AllowAutoTopicCreation(), kgo.UnknownTopicRetries(-1), kgo.ProducerLinger(0))
	defer producer.Close()
	must(t, producer.ProduceSync(bounded(t), &kgo.Record{Topic: "first"}).FirstErr())
	s.firstAck = time.Since(began)
	return s
}

// client retries quickly, so that its own pauses are not what is measured.
func (s *server) client(t *testing.T, opts ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(s.address), kgo.MetadataMinAge(10 * time.Millisecond), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
	}, opts...)...)
	must(t, err)
	return c
}

func (s *server) proc(t *testing.T, file string, field int) float64 {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", s.process.Process.Pid, file))
	must(t, err)
	n, err := strconv.ParseFloat(strings.Fields(string(data))[field], 64)
	must(t, err)
	return n
}

func (s *server) residentMiB(t *testing.T) float64 {
	return s.proc(t, "statm", 1) * float64(os.Getpagesize()) / (1 << 20)
}

// cpuSeconds is user and system time, which /proc counts in hundredths.
func (s *server) cpuSeconds(t *testing.T) float64 {
	return (s.proc(t, "stat", 13) + s.proc(t, "stat", 14)) / 100
}
