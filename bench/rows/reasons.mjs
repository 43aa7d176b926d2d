export const reasonForCost = () => undefined;
export const reasonForGrowth = () => undefined;
