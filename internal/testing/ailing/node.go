package ailing

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/vfs"
)

// diskBytes is the size of every disk.
const diskBytes = 4 << 30

// A Node is one broker of a [Cluster], with its disk and its log.
type Node struct {
	ID int32

	cluster *Cluster
	config  broker.Config
	disk    *vfs.Memory
	plug    *plug
	log     logBuffer
	broker  *broker.Broker // nil while it is stopped
}

func (n *Node) address(port int) string { return fmt.Sprintf("127.0.0.%d:%d", n.ID, port) }

// Address is where clients find the node.
func (n *Node) Address() string { return n.address(clientPort) }

// Log returns all that the node has logged.
func (n *Node) Log() string { return n.log.String() }

// Get asks the metrics listener. The status is 0 if there is no answer within 3 s.
func (n *Node) Get(path string) (status int, body string) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.address(metricsPort)+path, nil)
	n.cluster.check(err)
	transport := &http.Transport{DialContext: n.cluster.network.DialContext, DisableKeepAlives: true, DisableCompression: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(text)
}

func (n *Node) start() {
	n.plug.pulled.Store(false)
	var err error
	n.broker, err = broker.Start(n.config)
	n.cluster.check(err)
}

func (n *Node) stop() {
	if n.broker != nil {
		_ = n.broker.Close() // a fault may well make it fail
		n.broker = nil
	}
}

// wipe stops the node, and gives it an empty disk.
func (n *Node) wipe() {
	n.stop()
	n.disk = vfs.NewMemory()
	n.disk.SetCapacity(diskBytes)
	n.config.FS = n.disk
}

// kill ends the node without a word to the others.
func (n *Node) kill() {
	n.plug.pulled.Store(true)
	n.stop()
}

func isSync(op vfs.Op) bool { return op.Kind == vfs.OpSync || op.Kind == vfs.OpSyncDir }

func anyCall(vfs.Op) bool { return true }

// hang holds some of the disk's calls until the cluster is mended.
func (n *Node) hang(chosen func(vfs.Op) bool) {
	n.disk.Intercept(func(op vfs.Op) error {
		if chosen(op) {
			<-n.cluster.mended
		}
		return nil
	})
}

const ballast = "/ballast"

// fill takes all but so many bytes of the disk, as another program might.
func (n *Node) fill(free int64) {
	file, err := n.disk.Create(ballast)
	n.cluster.check(err)
	defer file.Close()
	n.cluster.check(file.Reserve(0, diskBytes-n.disk.Used()-free))
}

func (n *Node) mend() {
	n.disk.Intercept(nil)
	_ = n.disk.Remove(ballast) // there may be none
	n.plug.pulled.Store(false)
	n.plug.cutTo.Store(nil)
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
