package retention_test

import (
	"fmt"
	"math"
	"time"

	"github.com/kauri/kauri/retention"
)

func ExamplePolicy_Expired() {
	now := time.Now()
	segments := []retention.Segment{
		{Base: 0, End: 100, Bytes: 4096, Newest: now.AddDate(0, 0, -9)},
		{Base: 100, End: 200, Bytes: 4096, Newest: now.AddDate(0, 0, -8)},
		{Base: 200, End: 250, Bytes: 2048, Newest: now},
	}
	policy := retention.Policy{MaxAge: retention.DefaultAge}
	fmt.Println("expired:", policy.Expired(segments, now, math.MaxInt64))
	fmt.Println("if a replica still needs offset 150:", policy.Expired(segments, now, 150))
	// Output:
	// expired: 2
	// if a replica still needs offset 150: 1
}
