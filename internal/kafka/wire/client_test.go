package wire

import (
	"context"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAPollThatIsCutShortIsAnsweredAndKeepsItsConnection(t *testing.T) {
	waiting := make(chan struct{})
	_, address := start(t, nil, Defer(12, 12, func(_ *Call, request *kmsg.FetchRequest) Wait {
		return func(ctx context.Context) Reply {
			waiting <- struct{}{}
			<-ctx.Done()
			return Reply{Message: &kmsg.FetchResponse{SessionID: request.SessionID}}
		}
	}).Yielding())
	conn, err := net.Dial("tcp", address)
	must(t, err)
	c := NewClient(conn)
	defer c.Close()
	for id := range int32(3) {
		patience, lose := context.WithCancel(t.Context())
		go func() {
			<-waiting
			lose()
		}()
		response, err := c.Poll(t.Context(), patience, &kmsg.FetchRequest{Version: 12, SessionID: id})
		must(t, err)
		if got := response.(*kmsg.FetchResponse).SessionID; got != id {
			t.Fatalf("request %d got the answer to %d", id, got)
		}
	}
}
