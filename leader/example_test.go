package leader_test

import (
	"context"
	"fmt"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/demo"
	"github.com/keyhold-go/keyhold/leader"
)

func Example() {
	kh, stop := demo.Client(keyhold.WithLabel("billing-1"))
	defer stop()
	ctx := context.Background()

	election := leader.New(kh, "leader:billing")
	err := election.Run(ctx, func(ctx context.Context) error {
		// Work until ctx ends. Returning steps down.
		who, err := election.Leader(ctx)
		fmt.Println(who.Label, who.Term == leader.Term(ctx))
		return err
	})
	fmt.Println(err)

	_, err = election.Leader(ctx)
	fmt.Println(err)
	// Output:
	// billing-1 true
	// <nil>
	// keyhold: find leader "leader:billing": there is no leader
}
