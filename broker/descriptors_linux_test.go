package broker_test

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/kauri/kauri/broker"
)

// scarceDirVariable makes the test serve the directory that it names, as a child
// process, since a limit on descriptors holds for a whole process.
const scarceDirVariable = "KAURI_TEST_SCARCE_DESCRIPTORS_DIR"

func serveWithFewDescriptors(t *testing.T, dir string) {
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: 256}))
	// These stand for the directories that a slow disk keeps open while it syncs them.
	for range 50 {
		file, err := os.Open(os.DevNull)
		must(t, err)
		defer file.Close()
	}
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	b, err := broker.StartContext(patient(t), broker.Config{DataDir: dir, Listen: "127.0.0.1:0", Logger: logger})
	must(t, err)
	fmt.Println(b.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin) // until the parent has finished
	must(t, b.Close())
}

func TestManyConnectionsUnderALowUlimitTakeNoPartitionOffline(t *testing.T) {
	if dir := os.Getenv(scarceDirVariable); dir != "" {
		serveWithFewDescriptors(t, dir)
		return
	}
	const connections, rounds = 75, 3
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), scarceDirVariable+"="+t.TempDir())
	var logged logBuffer
	child.Stderr = &logged
	stdin, err := child.StdinPipe()
	must(t, err)
	stdout, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	defer func() {
		must(t, stdin.Close())
		if err := child.Wait(); err != nil || logged.String() != "" && t.Failed() {
			t.Errorf("the broker ended with %v, and logged:\n%.2000s", err, &logged)
		}
	}()
	address, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)

	var clients []client
	for range connections {
		clients = append(clients, dial(t, strings.TrimSpace(address)))
	}
	clients[0].create("t", connections, "segment.ms=1") // so that produces roll
	for round := range int64(rounds) {
		for i, c := range clients {
			c.Send(production("t", int32(i), batchOf("v")))
		}
		for _, c := range clients {
			stored := c.produced()
			wantCode(t, "produce", stored.ErrorCode, nil)
			same(t, "the offset", stored.BaseOffset, round)
		}
	}
	for _, p := range clients[0].metadata("t")[0].Partitions {
		wantCode(t, "metadata", p.ErrorCode, nil)
	}
	if text := logged.String(); strings.Contains(text, "offline") || strings.Contains(text, "too many open files") {
		t.Error("the broker ran out of descriptors")
	}
}
