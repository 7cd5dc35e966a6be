package clients_test

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/segment"
)

// Like all that is built on librdkafka, kcat checks no CRC unless it is told to.
func TestKcatGetsTheRecordsBeforeADamagedOneAndNeverThat(t *testing.T) {
	if *brokerName != "kauri" {
		t.Skip("Kafka delivers the damaged record")
	}
	b := brokertest.Start(t, brokertest.Topic("payments", 1))
	for _, value := range []string{"pay 050", "pay 100", "pay 200"} {
		kcat{}.run(t, b.Addr(), value+"\n", "-P", "-t", "payments")
	}
	b.Stop()
	path := filepath.Join(b.Dir(), "payments-0", segment.Name(0, segment.LogExt))
	stored, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, bytes.Replace(stored, []byte("pay 100"), []byte("pay 900"), 1), 0o600))
	b.Restart()

	consumer := exec.CommandContext(bounded(t), need(t, "kcat", "the package kcat, with apt-get or brew"),
		"-F", os.DevNull, "-b", b.Addr(), "-C", "-t", "payments", "-o", "beginning", "-e", "-u", "-d", "fetch")
	records, err := consumer.StdoutPipe()
	check(t, err)
	diagnostics, err := consumer.StderrPipe()
	check(t, err)
	check(t, consumer.Start())
	defer func() { _, _ = consumer.Process.Kill(), consumer.Wait() }()

	output := bufio.NewReader(records)
	_, _ = output.Peek(len("pay 050\n")) // what is missing shows below
	var refused bool
	for lines := bufio.NewScanner(diagnostics); !refused && lines.Scan(); {
		refused = strings.Contains(lines.Text(), "Disk error")
	}
	_ = consumer.Process.Kill() // it would try again for ever
	delivered, err := io.ReadAll(output)
	check(t, err)
	if !refused || string(delivered) != "pay 050\n" {
		t.Fatalf("kcat delivered %q, and met the broker's error: %t", delivered, refused)
	}
}
