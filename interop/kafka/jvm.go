// Package kafka runs Apache Kafka's broker, Java clients and tools for Go tests.
//
// All of them live in one small JVM, so that only the first start is slow. Brokers
// that are to be killed, or are of another [Release], are each a [Process]. A
// [Client] needs only an address, and so can talk to any broker. Methods that
// take a [testing.TB] end the test when Kafka fails. Every wait has a deadline,
// and the JVM ends with the process that started it. Nothing here is safe for
// concurrent use.
package kafka

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// patience bounds each wait. It is far above the usual, to suit a busy machine.
const patience = 2 * time.Minute

//go:embed java
var sources embed.FS

// Settings are Kafka's configuration, by Kafka's names.
type Settings map[string]string

func (s Settings) with(overrides Settings) Settings {
	merged := maps.Clone(s)
	maps.Copy(merged, overrides)
	return merged
}

// A JVM is a Java process with Kafka's jars loaded.
type JVM struct {
	dir      string // holds the compiled host and the log
	process  *exec.Cmd
	kill     context.CancelFunc
	requests *json.Encoder
	replies  *json.Decoder
}

// StartJVM starts Java on the jars in the directory that KAFKA_LIBS names.
func StartJVM() (*JVM, error) {
	libs := os.Getenv("KAFKA_LIBS")
	if jars, _ := filepath.Glob(filepath.Join(libs, "kafka-clients-*.jar")); libs == "" || len(jars) == 0 {
		return nil, fmt.Errorf("KAFKA_LIBS is %q, which does not hold Kafka's jars; unset it and use interop/run", libs)
	}
	dir, err := os.MkdirTemp("", "kauri-jvm-")
	if err != nil {
		return nil, err
	}
	j := &JVM{dir: dir}
	classPath := filepath.Join(dir, "java") + string(os.PathListSeparator) + filepath.Join(libs, "*")
	if err = j.compile(classPath); err == nil {
		err = j.launch(classPath)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return j, nil
}

func (j *JVM) compile(classPath string) error {
	if err := os.CopyFS(j.dir, sources); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	javac := exec.CommandContext(ctx, "javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", classPath,
		filepath.Join(j.dir, "java", "Host.java"))
	if output, err := javac.CombinedOutput(); err != nil {
		return fmt.Errorf("javac, which must be of version 17 or later: %w\n%s", err, output)
	}
	return nil
}

func (j *JVM) launch(classPath string) error {
	log, err := os.Create(j.logPath())
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }() // the child has its own descriptor

	ctx, kill := context.WithCancel(context.Background())
	j.kill = kill
	j.process = exec.CommandContext(ctx, "java", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
		"-XX:-UsePerfData", "-Xlog:disable", // the JVM's own warnings would land among the replies
		"-Djava.io.tmpdir="+j.dir, "-cp", classPath, "Host")
	j.process.Stderr = log
	stdin, err := j.process.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := j.process.StdoutPipe()
	if err != nil {
		return err
	}
	j.requests, j.replies = json.NewEncoder(stdin), json.NewDecoder(stdout)
	return j.process.Start()
}

// Close kills the JVM, waits for it, and removes its files.
func (j *JVM) Close() error {
	j.kill()
	_ = j.process.Wait() // it reports the kill
	return os.RemoveAll(j.dir)
}

// Output is what a tool printed, and its exit status.
type Output struct {
	Stdout, Stderr string
	Status         int
}

// Tool runs the main method of class, as a script in Kafka's bin directory would.
func (j *JVM) Tool(t testing.TB, class string, args ...string) Output {
	t.Helper()
	return j.ToolWithInput(t, "", class, args...)
}

// ToolWithInput is [JVM.Tool] for a tool that reads its standard input.
func (j *JVM) ToolWithInput(t testing.TB, stdin, class string, args ...string) Output {
	t.Helper()
	r := j.must(t, request{Op: "tool", Name: class, Args: args, Stdin: []byte(stdin)})
	return Output{Stdout: string(r.Stdout), Stderr: string(r.Stderr), Status: r.Status}
}

// call returns Java's exception as an error. Losing the JVM ends the test, so
// that it cannot pass for a failure that the test expects.
func (j *JVM) call(t testing.TB, q request) (reply, error) {
	t.Helper()
	deadline := time.AfterFunc(patience, j.kill)
	defer deadline.Stop()
	var r reply
	err := j.requests.Encode(q)
	if err == nil {
		err = j.replies.Decode(&r)
	}
	if err != nil {
		t.Fatalf("%s: the JVM died, or gave no answer in %v: %v\n%s", q.Op, patience, err, j.LogTail())
	}
	if r.Error != "" {
		return r, errors.New(r.Error)
	}
	return r, nil
}

func (j *JVM) must(t testing.TB, q request) reply {
	t.Helper()
	r, err := j.call(t, q)
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", q.Op, q.Topic, err, j.LogTail())
	}
	return r
}

func (j *JVM) logPath() string { return filepath.Join(j.dir, "jvm.log") }

// LogTail returns the last warnings of the brokers and clients in the JVM.
func (j *JVM) LogTail() string {
	log, err := os.ReadFile(j.logPath())
	if err != nil {
		return err.Error()
	}
	lines := strings.SplitAfter(string(log), "\n")
	return "Kafka's last warnings:\n" + strings.Join(lines[max(0, len(lines)-25):], "")
}

// Await polls until done reports true, and ends the test if it never does.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", patience, what)
		}
	}
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
